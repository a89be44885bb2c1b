from most_bridge.cli import main

main()
