# The evaluator's state. Latched on /eval/status, and repeated twice a second as a sign of life.
string WAITING=waiting
string RUNNING=running

string run               # Tells this launch's messages from any other's.
string state             # One of the above, then complete, incomplete, invalid, blocked or rejected.
string reason            # Why it ended early.
uint8 exit_code          # The code that goes with that reason; 0 otherwise. The gates are judged in run.json.
string simulator         # gazebo or builtin; empty while waiting.
uint32 episodes_done
uint32 episodes_planned
uint32 goal              # Running counts of the endings.
uint32 collision
uint32 time_limit
uint32 invalid
