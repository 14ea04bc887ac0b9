"""The one executor: it admits the policy, starts the clock, plays the episodes, records them and finishes the run."""
