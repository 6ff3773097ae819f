"""Learners that sum moments of what they read, and solve for weights when asked."""
