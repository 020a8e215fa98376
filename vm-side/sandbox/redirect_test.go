package sandbox

import (
	"fmt"
	"testing"
)

func TestRedirectionLeavesTheJobItsPorts(t *testing.T) {
	var job Job
	for port := 3; port < 1<<16; port += 3 {
		job.Listen = append(job.Listen, fmt.Sprint("127.0.0.1:", port))
	}
	for range 50 {
		files, port, _, err := job.redirectSockets()
		closeAll(files)
		if err != nil || port%3 == 0 {
			t.Fatalf("got port %d, and the job wants every third: %v", port, err)
		}
	}
}
