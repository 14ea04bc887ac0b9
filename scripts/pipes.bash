# Sourced by scripts whose job must go on, and keep its exit code, when the reader of a pipe leaves, as `head` does.

# Copy the input to the output while that has a reader, and discard the rest. Ctrl-C must not lose the closing lines.
relay() {
  trap '' INT TERM HUP
  cat 2>/dev/null || cat >/dev/null
}

if [ -p /dev/stdout ] && [ /dev/stdout -ef /dev/stderr ]; then
  exec > >(relay) 2>&1 # One relay keeps the lines in order.
else
  if [ -p /dev/stderr ]; then exec 2> >(relay >&2); fi
  if [ -p /dev/stdout ]; then exec > >(relay); fi
fi
