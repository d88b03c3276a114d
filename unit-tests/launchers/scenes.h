/* What a job does once it has started, whichever way that was. */
#pragma once

/* Checks the job's size, and puts to every PE by the route that the layout implies. */
void traffic(void);

/*
 * Plays the scene of that name, and returns only from `traffic` and `credentials`:
 *   credentials    every PE prints the variables that give it access to Slingshot;
 *   exit0, exit42  the last PE calls shmem_global_exit while the others wait;
 *   deadlock       every PE waits for a word that nobody writes;
 *   long_wait      PE 0 sleeps until the others' wait has been reported, and then ends the job.
 */
void play(const char *scene);
