"""healthy: held by `docker pause`"""

# hold: pause
from held_from_outside import main

main()
