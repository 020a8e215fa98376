package trust

import (
	"fmt"
	"os"
	"strings"
)

// Process identifies a process even after its ID has been used again.
type Process struct {
	ID int `json:"id"`
	// Started is the start time that the kernel gives, in ticks since boot.
	Started string `json:"started"`
}

// FindProcess identifies the process with this ID. Started is empty if it has ended.
func FindProcess(id int) Process {
	const stateField, startField = 0, 19 // counted from the end of the program's name
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", id))
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if len(fields) <= startField {
		return Process{ID: id}
	}
	// The first thread of an exiting process is a zombie while the others still work.
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", id))
	if fields[stateField] == "Z" && len(threads) <= 1 {
		return Process{ID: id}
	}
	return Process{id, fields[startField]}
}

// Alive reports whether the process is still running.
func (p Process) Alive() bool { return p.Started != "" && FindProcess(p.ID) == p }
