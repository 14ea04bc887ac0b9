"""How a live simulator is started, checked and driven."""
