"""What a user sees while a command runs: notes, progress, and commands to type next."""
