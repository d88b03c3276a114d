/* Each command that the wheel installs. It becomes the program of the same name in the package.
 *
 * A Python script would add its start-up to every run of the compiler, and would change the
 * locale's variables and the ignored signals that a job inherits. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

/* Where installers put packages, from the commands' folder: in an environment, with pip's --home
 * and --target, and in the unpacked wheel to which uv can link. */
#define PACKAGES "../{lib*/python*/*-packages,lib*/python,.,../symheap-*.data/..}"

__attribute__((format(printf, 1, 2))) static char *text(const char *format, ...) {
    char *result;
    va_list values;
    va_start(values, format);
    if (vasprintf(&result, format, values) < 0) abort();
    va_end(values);
    return result;
}

/* Several Pythons may share the folder. The last to install symheap also wrote this command. */
static char *find(const char *folder, const char *name) {
    /* The folder's own name could hold a pattern's special characters. */
    int descriptor = open(folder, O_PATH | O_CLOEXEC);
    char *pattern = text("/proc/self/fd/%d/" PACKAGES "/symheap/prefix/bin/%s", descriptor, name);
    glob_t found;
    if (glob(pattern, GLOB_BRACE, NULL, &found) != 0) return NULL;
    char *newest = NULL;
    time_t installed = 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct stat file;
        if (stat(found.gl_pathv[i], &file) != 0 || file.st_ctime < installed) continue;
        newest = found.gl_pathv[i];
        installed = file.st_ctime;
    }
    return newest ? realpath(newest, NULL) : NULL;
}

/* So that `VENV/bin/oshrun python` runs that environment's Python, even if it is not activated.
 * A link to the command from elsewhere, as pipx makes, chooses no environment. */
static void put_environment_on_path(void) {
    const char *path = getenv("PATH");
    char *folder = realpath(dirname(text("%s", (char *)getauxval(AT_EXECFN))), NULL);
    if (!path || !folder || access(text("%s/python", folder), X_OK) != 0) return;
    for (char *rest = text("%s", path), *entry; (entry = strsep(&rest, ":"));) {
        char *real = realpath(entry, NULL);
        if (real && strcmp(real, folder) == 0) return;
    }
    setenv("PATH", text("%s:%s", folder, path), 1);
}

int main(int argc, char **argv) {
    (void)argc;
    char *self = realpath("/proc/self/exe", NULL);
    if (!self) {
        perror("symheap: cannot find this program's own path; mount /proc");
        return 127;
    }
    const char *name = strrchr(self, '/') + 1;
    const char *program = find(dirname(text("%s", self)), name);
    if (!program) {
        fprintf(stderr,
                "symheap: %s is not beside the Python environment that has symheap; link to the "
                "command instead of copying it, or install symheap again\n",
                self);
        return 127;
    }
    if (strcmp(name, "oshrun") == 0 || strcmp(name, "symheap") == 0) put_environment_on_path();
    execv(program, argv);
    fprintf(stderr, "symheap: cannot run %s: %s; install it again\n", program, strerror(errno));
    return 126;
}
