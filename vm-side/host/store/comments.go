package store

import "qubicle/internal/exact"

const commentsName, inboxName, memoryName = "comments", "inbox", "memory"

// Comment is a person's remark on one line of a run's diff.
type Comment struct {
	Path exact.String `json:"path"`
	// Line counts in the agent's version, or in the old one if Removed is set. It is 0 for the whole file.
	Line    int  `json:"line,omitempty"`
	Removed bool `json:"removed,omitempty"`
	// Code is what that line says, escaped.
	Code string `json:"code,omitempty"`
	Text string `json:"text"`
}

// Comments returns those that have not been sent to the agent.
func (r *Run) Comments() (comments []Comment) {
	r.readJSON(commentsName, &comments)
	return comments
}

// SetComments replaces them.
func (r *Run) SetComments(comments []Comment) error { return r.write(commentsName, comments) }

// SetInbox stores the messages that a headless agent has yet to answer.
func (r *Run) SetInbox(messages []string) error { return r.write(inboxName, messages) }

// Unanswered returns those that a run has ended with.
func (r *Run) Unanswered() (messages []string) {
	if r.State != Running {
		r.readJSON(inboxName, &messages)
	}
	return messages
}

// SetSentMemory stores the files of the agent's memory as the run was sent them, by their paths in the kept state.
func (r *Live) SetSentMemory(files map[string][]byte) error { return r.write(memoryName, files) }

// SentMemory returns them.
func (r *Run) SentMemory() (files map[string][]byte) {
	r.readJSON(memoryName, &files)
	return files
}
