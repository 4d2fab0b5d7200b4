"""The command line. Only this prints, asks or exits."""
