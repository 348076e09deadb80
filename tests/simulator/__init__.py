"""A small machine that knows the truth by construction, and writes the records that the probes would.

For example, this request ends at 310 ms:

    world = World()
    web, port = world.cgroup("/web", quota=20 * MS), world.port(80)
    world.thread("server", web, serve(port))
    request = port.request(at=100 * MS, work=[Run(50 * MS)])
    trace = world.run(SECOND)
"""
