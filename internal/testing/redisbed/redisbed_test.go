package redisbed

import (
	"runtime"
	"sync"
	"testing"
)

// A lab ends a thread with each namespace, and may get the one that started a server.
func TestAServerOutlivesOtherThreads(t *testing.T) {
	servers := []*Server{Start(t), Start(t), Start(t)}
	const threads = 64
	var locked, ended sync.WaitGroup
	locked.Add(threads)
	for range threads {
		ended.Go(func() {
			runtime.LockOSThread() // never unlocked, so that the thread ends
			locked.Done()
			locked.Wait()
		})
	}
	ended.Wait()
	for _, server := range servers {
		server.Do("WAIT", 1, 50) // takes 50 ms, in which a signal would arrive
	}
}
