#!/bin/bash
# Runs the CAF example as a server on a free loopback port, and again as its client. Prints what the
# client does, and then what the server does after it has named its port.
set -euo pipefail
example=$1

timeout 60 "$example" --listen=0 | {
  read -r announcement
  timeout 60 "$example" --connect="${announcement##* }" --stop
  cat
}
