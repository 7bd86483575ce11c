"""The public functions. They join the method to files, and the commands are built on them."""
