# One readiness check.
string name
bool passed
string observed  # What was found.
string expected  # What would pass.
string remedy    # What to do if it failed.
