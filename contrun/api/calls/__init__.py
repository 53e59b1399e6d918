"""The methods of `Client`, grouped as `contrun --help` groups the commands.

Every command imports all of these, so each method imports what it needs when it is called.
"""
