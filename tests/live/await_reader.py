"""Ends once all that was written to stdout and stderr has been read, where those are sockets."""

import fcntl
import os
import stat
import termios
import time


def has_unread_output(descriptor):
    is_socket = stat.S_ISSOCK(os.fstat(descriptor).st_mode)
    return is_socket and any(fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)))


while has_unread_output(1) or has_unread_output(2):
    time.sleep(0.01)
