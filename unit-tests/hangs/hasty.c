/* Preloaded, it ends each limited receive a tenth early. The kernel counts such limits in ticks, so
 * they need not agree with the monotonic clock. */
#define _GNU_SOURCE
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

int setsockopt(int fd, int level, int name, const void *value, socklen_t size) {
    struct timeval limit;
    if (level == SOL_SOCKET && name == SO_RCVTIMEO) {
        limit = *(const struct timeval *)value;
        long microseconds = limit.tv_sec * 1000000 + limit.tv_usec;
        microseconds -= microseconds / 10;
        limit = (struct timeval){microseconds / 1000000, microseconds % 1000000};
        value = &limit;
    }
    return (int)syscall(SYS_setsockopt, fd, level, name, value, size);
}
