"""healthy: held by SIGSTOP"""

# hold: stop
from held_from_outside import main

main()
