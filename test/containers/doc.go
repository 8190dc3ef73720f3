// Package containers tests the image and the chart, under "make test-containers". The API server
// and runc are real. There is no kubelet: the test starts and stops the DaemonSet's pod itself.
package containers
