from mcm.cli import main

main()
