"""Connects standard input and output to a loopback port, so that a server in the test process acts as a command.

It imports only C modules, because importing `os`, `socket` and `threading` would double its startup time.
"""

import _socket
import _thread
import posix
import sys

connection = _socket.socket()
connection.connect(("127.0.0.1", int(sys.argv[1])))
connection.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, True)


def forward_input():
    while data := posix.read(0, 65536):
        connection.sendall(data)
    posix._exit(0)


_thread.start_new_thread(forward_input, ())
try:
    while data := connection.recv(65536):
        sys.stdout.buffer.write(data)
        sys.stdout.flush()
finally:
    posix._exit(0)
