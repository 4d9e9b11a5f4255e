/* The least that a durable mailbox can do: `floor send FILE TEXT` appends a line and syncs it,
 * and `floor watch FILE` prints what is appended. With no arguments it does nothing. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

int main(int argc, char **argv) {
    char buffer[4096];
    if (argc == 4 && strcmp(argv[1], "send") == 0) {
        int length = snprintf(buffer, sizeof buffer, "%.4000s\n", argv[3]);
        int file = open(argv[2], O_WRONLY | O_APPEND | O_CREAT, 0600);
        return file < 0 || write(file, buffer, length) != length || fdatasync(file) != 0;
    }
    if (argc != 3) {
        return argc == 1 ? 0 : 2;
    }
    int file = open(argv[2], O_RDONLY | O_CREAT, 0600);
    int events = inotify_init();
    if (file < 0 || events < 0 || inotify_add_watch(events, argv[2], IN_MODIFY) < 0) {
        return 1;
    }
    while (read(events, buffer, sizeof buffer) > 0) {
        for (ssize_t length; (length = read(file, buffer, sizeof buffer)) > 0;) {
            if (write(STDOUT_FILENO, buffer, length) != length) {
                return 1;
            }
        }
    }
    return 1;
}
