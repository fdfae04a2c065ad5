"""A real Pulsar cluster on loopback: ZooKeeper, one bookie and two brokers."""
