"""What an output holds, and what a build is to do about it."""
