"""Prove a profile against steps that the user logged from their own code, and find the profile that they show."""
