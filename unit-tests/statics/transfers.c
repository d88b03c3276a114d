/*
 * Transfers that are under way, or set up, when static data moves or is copied.
 *
 * Usage: transfers [ring_on_static|ring_on_heap]
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "alone.h"

enum { BYTES = 4 << 20 };

static char sent[BYTES], received[BYTES], drained[BYTES];
static int to_receiver[2], from_sender[2], from_writer[2], cut[2], cancelled[2];
static atomic_bool is_streaming = true;

static void *receive_all(void *unused) {
    CHECK(recv(to_receiver[0], received, BYTES, MSG_WAITALL) == BYTES && !memcmp(received, sent, BYTES));
    return unused;
}

static void *send_all(void *unused) {
    CHECK(send(from_sender[1], sent, BYTES, MSG_NOSIGNAL) == BYTES);
    return unused;
}

static void *write_all(void *unused) {
    CHECK(write(from_writer[1], sent, BYTES) == BYTES);
    return unused;
}

static void *receive_half(void *fd) {
    char two[2];
    CHECK(recv(*(int *)fd, two, 2, MSG_WAITALL) == 1);
    return NULL;
}

static void await_queue(int fd, bool is_empty) {
    for (int bytes; ioctl(fd, FIONREAD, &bytes) != 0 || (bytes == 0) != is_empty;) usleep(100);
}

static void drain(int fd) {
    for (ssize_t at = 0, len; at < BYTES; at += len) CHECK((len = read(fd, drained + at, BYTES - at)) > 0);
    CHECK(!memcmp(drained, sent, BYTES));
}

static void *stream(void *unused) {
    for (int round = 0; round < 20; round++) CHECK(write(to_receiver[1], sent, BYTES) == BYTES);
    return unused;
}

static void *receive_stream(void *unused) {
    for (int round = 0; round < 20; round++) receive_all(NULL);
    is_streaming = false;
    return unused;
}

static pthread_t spawn(void *(*body)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, body, argument) == 0);
    return thread;
}

static void calls_run_to_their_end(void) {
    for (int at = 0; at < BYTES; at++) sent[at] = at % 251;
    int *const pairs[] = {to_receiver, from_sender, cut, cancelled};
    for (int at = 0; at < 4; at++) CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pairs[at]) == 0);
    CHECK(pipe(from_writer) == 0 && write(to_receiver[1], sent, 100) == 100);
    CHECK(write(cut[1], "", 1) == 1 && write(cancelled[1], "", 1) == 1);
    const pthread_t threads[] = {spawn(receive_all, NULL), spawn(send_all, NULL), spawn(write_all, NULL),
                                 spawn(receive_half, cut), spawn(receive_half, cancelled)};
    await_queue(to_receiver[0], true), await_queue(cut[0], true), await_queue(cancelled[0], true);
    await_queue(from_sender[0], false), await_queue(from_writer[0], false);

    shmem_init();
    CHECK(write(to_receiver[1], sent + 100, BYTES - 100) == BYTES - 100);
    drain(from_sender[0]), drain(from_writer[0]);
    close(cut[1]);
    pthread_cancel(threads[4]);
    for (int at = 0; at < 5; at++) pthread_join(threads[at], NULL);

    const pthread_t writer = spawn(stream, NULL), reader = spawn(receive_stream, NULL);
    while (is_streaming) {
        const pid_t child = fork();
        if (child == 0) _exit(0);
        CHECK(waitpid(child, NULL, 0) == child);
    }
    pthread_join(writer, NULL), pthread_join(reader, NULL);
}

static bool register_with_a_ring(void *buffer) {
    /* `struct io_uring_params`, and `IORING_REGISTER_BUFFERS`. */
    long parameters[15] = {0};
    const long ring = syscall(SYS_io_uring_setup, 1, parameters);
    return ring >= 0 && syscall(SYS_io_uring_register, ring, 0, &(struct iovec){buffer, 100}, 1) == 0;
}

int main(int argc, char **argv) {
    if (argc == 1) {
        calls_run_to_their_end();
    } else if (register_with_a_ring(strcmp(argv[1], "ring_on_static") ? malloc(100) : &received[BYTES / 2])) {
        shmem_init();
    } else {
        puts("skipped: io_uring is refused");
        return 77;
    }
    shmem_finalize();
    return puts("passed") < 0;
}
