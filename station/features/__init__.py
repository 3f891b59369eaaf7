"""What is measured in each 10 ms frame."""
