# Whether the evaluator may start. Latched on /eval/readiness.
string CHECKING=checking
string READY=ready
string BLOCKED=blocked
string REJECTED=rejected

string run              # Tells this launch's messages from any other's.
string verdict          # One of the above.
bool ready              # True only for READY.
string reason           # Why it is blocked or rejected.
uint8 exit_code         # What the run exits with if it is blocked or rejected.
string simulator        # gazebo or builtin; empty until one has answered.
string checkpoint_json  # The admitted checkpoint, as in run.json; empty until then, and for a built-in policy.
Check[] checks          # In the order in which they ran.
