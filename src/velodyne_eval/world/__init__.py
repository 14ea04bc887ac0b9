"""What is there: geometry, free floor, shortest paths and the suite."""
