"""The chaos run: real processes use latchwork while faults strike, and a checker reads what they saw.

history    what happened, in files that outlive their writers
workload   what a client process does
clients    a client process as the run sees it, with a proxy of its own before every server
faults     what can strike, and the seeded schedule
run        one topology, from its start to its verdict
leftovers  what the servers still hold at the end
checker    the rules
controls   a scripted failover that unsafe locks must fail
"""
