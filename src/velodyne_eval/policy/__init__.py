"""Who answers: the checkpoint loader, the actor, the user's own code and the built-in policies."""
