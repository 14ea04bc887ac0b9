"""What the user asked for: from flags, launch arguments and study files to the specification of each run."""
