"""`fork_client.py SOCKET ARGUMENT...` runs `python ARGUMENT...` in `fork_server.py` and exits with its status.

It imports only C modules, because importing `os`, `signal` and `socket` would double its startup time.
"""

import _signal
import _socket
import marshal
import posix
import sys


def receive_number():
    data = connection.recv(4, _socket.MSG_WAITALL)
    return int.from_bytes(data, signed=True) if data else sys.exit("The fork server has exited.")


def forward_signal(signal_number, frame):
    try:  # noqa: SIM105
        posix.kill(pid, signal_number)
    except ProcessLookupError:
        pass


socket_path, *arguments = sys.argv[1:]
if arguments[0].startswith("-") and arguments[0] not in ("-c", "-m"):  # An option that needs a new interpreter.
    posix.execv(sys.executable, [sys.executable, *arguments])

connection = _socket.socket(_socket.AF_UNIX)
connection.connect(socket_path)
descriptors = b"".join(descriptor.to_bytes(4, sys.byteorder) for descriptor in range(3))
connection.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
connection.sendall(marshal.dumps((arguments, posix.environ, posix.getcwd())))
pid = receive_number()
for signal_number in (_signal.SIGINT, _signal.SIGTERM):
    _signal.signal(signal_number, forward_signal)
exit_code = receive_number()
posix._exit(exit_code if exit_code >= 0 else 128 - exit_code)  # As a shell reports a signal.
