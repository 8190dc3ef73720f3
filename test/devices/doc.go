// Package devices tests the limiter on what only the test VM has: virtio NICs,
// VLAN devices, bonds and the queue. Run it with "make test-vm".
package devices
