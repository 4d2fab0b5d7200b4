"""What runs on a node. Standard library only, Python 3.8, shipped as one zipapp."""
