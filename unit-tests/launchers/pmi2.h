/* The part of PMI-2 that the tests use. Slurm's library and Cray's both have it. */
#pragma once

int PMI2_Init(int *spawned, int *size, int *rank, int *application);
int PMI2_Initialized(void);
int PMI2_Finalize(void);
int PMI2_Abort(int everyone, const char *message);
int PMI2_Job_GetId(char *id, int room);
int PMI2_KVS_Put(const char *key, const char *value);
int PMI2_KVS_Fence(void);
int PMI2_KVS_Get(const char *id, int writer, const char *key, char *value, int room, int *length);
