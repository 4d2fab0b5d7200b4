"""One function per command: data out, typed errors, and callbacks for progress and questions.

Each is in the module of its name, so that a command imports only what it needs.
"""
