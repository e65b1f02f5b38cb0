"""The HTTP server and its page. It needs no torch, opens no file for a request, and keeps nothing of one."""
