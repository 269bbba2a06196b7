"""The entry points that put the middleware between a host and a server: connect, wrap, transport and the proxy.

The host is the application that sends the requests.
"""
