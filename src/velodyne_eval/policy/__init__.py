"""Who answers: the checkpoint gate, the actor and the baselines."""
