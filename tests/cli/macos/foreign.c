/* Preloaded into a binary, this gives another system's answers where strace cannot, since they depend on a call's
 * arguments. CCMAIL_FOREIGN lists the ones to give:
 *
 *   zero-count   a pipe's write end and a socket always count 0 unread bytes
 *   pipe-size    fstat gives a pipe's unread bytes as its size
 *   small-pipe   a pipe promises 512 bytes, and a larger write to one never returns
 *   half-close   poll, when asked for POLLHUP, raises it in place of POLLOUT once the peer has shut its writing side
 *   nfs          an exclusive flock needs a descriptor that is open for writing
 *   fold-case    the last part of a path matches a name in any case
 *   lost-race    openat(O_CREAT) without O_EXCL fails with ENOENT, two times in three
 *   never-creates  the same, every time
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define NEXT_ARGUMENT(type, last) \
    ({ va_list rest; va_start(rest, last); type next = va_arg(rest, type); va_end(rest); next; })

static int gives(const char *answer) {
    const char *answers = getenv("CCMAIL_FOREIGN");
    return answers && strstr(answers, answer);
}

static int is_pipe(int fd) {
    struct stat meta;
    return fstat(fd, &meta) == 0 && S_ISFIFO(meta.st_mode);
}

static int is_read_only(int fd) { return (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY; }

static int fail(int reason) {
    errno = reason;
    return -1;
}

int ioctl(int fd, unsigned long request, ...) {
    int *answer = NEXT_ARGUMENT(int *, request);
    if (gives("zero-count") && (request == TIOCOUTQ || (request == FIONREAD && !is_read_only(fd)))) {
        return *answer = 0;
    }
    return REAL(ioctl)(fd, request, answer);
}

long fpathconf(int fd, int name) {
    return gives("small-pipe") && name == _PC_PIPE_BUF ? 512 : REAL(fpathconf)(fd, name);
}

ssize_t write(int fd, const void *bytes, size_t length) {
    while (gives("small-pipe") && length > 512 && is_pipe(fd)) {
        pause();
    }
    return REAL(write)(fd, bytes, length);
}

int ppoll(struct pollfd *files, nfds_t count, const struct timespec *timeout, const sigset_t *mask) {
    for (nfds_t at = 0; at < count; at++) {
        if (gives("half-close") && files[at].events & POLLHUP) {
            files[at].events |= POLLRDHUP;
        }
    }
    int ready = REAL(ppoll)(files, count, timeout, mask);
    for (nfds_t at = 0; at < count; at++) {
        if (files[at].revents & POLLRDHUP) {
            files[at].revents = (files[at].revents & ~(POLLRDHUP | POLLOUT)) | POLLHUP;
        }
    }
    return ready;
}

int flock(int fd, int operation) {
    return gives("nfs") && operation & LOCK_EX && is_read_only(fd) ? fail(EBADF) : REAL(flock)(fd, operation);
}

/* `path`, with its last part spelled as it is on disk. `spelled` is room for the result. */
static const char *on_disk(int base, const char *path, char *spelled) {
    if (!gives("fold-case") || !path || strlen(path) >= PATH_MAX) {
        return path;
    }
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    snprintf(spelled, PATH_MAX, "%.*s.", (int)(name - path), path);
    DIR *folder = fdopendir(REAL(openat)(base, spelled, O_DIRECTORY));
    strcpy(spelled, path);
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        if (strcasecmp(entry->d_name, name) == 0) {
            strcpy(spelled + (name - path), entry->d_name);
        }
    }
    if (folder) {
        closedir(folder);
    }
    return spelled;
}

int openat(int base, const char *path, int flags, ...) {
    static unsigned creations;
    int may_race = (flags & (O_CREAT | O_EXCL)) == O_CREAT;
    if (may_race && (gives("never-creates") || (gives("lost-race") && ++creations % 3 != 0))) {
        return fail(ENOENT);
    }
    return REAL(openat)(base, on_disk(base, path, (char[PATH_MAX]){0}), flags, NEXT_ARGUMENT(int, flags));
}

int open64(const char *path, int flags, ...) { return openat(AT_FDCWD, path, flags, NEXT_ARGUMENT(int, flags)); }

int fstatat(int base, const char *path, struct stat *meta, int flags) {
    return REAL(fstatat)(base, on_disk(base, path, (char[PATH_MAX]){0}), meta, flags);
}

int statx(int base, const char *path, int flags, unsigned wanted, struct statx *meta) {
    int status = REAL(statx)(base, on_disk(base, path, (char[PATH_MAX]){0}), flags, wanted, meta), unread;
    if (status == 0 && gives("pipe-size") && S_ISFIFO(meta->stx_mode) && REAL(ioctl)(base, FIONREAD, &unread) == 0) {
        meta->stx_size = unread;
    }
    return status;
}
