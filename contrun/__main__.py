from contrun.cli import main

main()
