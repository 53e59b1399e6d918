from tests.rig.guest import in_guest

collect_ignore_glob = [] if in_guest() else ["test_*.py"]
