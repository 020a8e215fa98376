package runproto

import "qubicle/internal/exact"

// Operation is the first frame on a StreamOperation. The guest answers with a Reply.
type Operation struct {
	Kind string `json:"kind"`

	Argv     exact.List   `json:"argv,omitempty"`
	Terminal *Terminal    `json:"terminal,omitempty"`
	Port     uint16       `json:"port,omitempty"`
	Path     exact.String `json:"path,omitempty"`
	// Quick lets a snapshot trust time stamps.
	Quick bool `json:"quick,omitempty"`
	// Force asks for a snapshot or the kept state even if the last one is still current,
	// and has an image loaded even if the guest has it.
	Force bool  `json:"force,omitempty"`
	Sync  *Sync `json:"sync,omitempty"`
	// Tree has the only files that a setup sees, and Env its variables.
	Tree   string     `json:"tree,omitempty"`
	Env    exact.List `json:"env,omitempty"`
	Recipe *Recipe    `json:"recipe,omitempty"`
	// Image is a name with BuiltPrefix.
	Image string `json:"image,omitempty"`
	// Text is a message for the agent, of at most MaxMessage bytes.
	Text string `json:"text,omitempty"`
}

// MaxMessage bounds a message for the agent.
const MaxMessage = 256 << 10

// View is the command's screen, as lines of text with colours.
type View struct {
	Lines []string `json:"lines"`
}

// MaxView bounds an encoded View.
const MaxView = 2 << 20

// The kinds of Operation. Each comment gives the fields that the kind uses, and
// what is on the stream besides the Reply.
const (
	OperationShell    = "shell"    // Argv, Terminal; then packets both ways
	OperationDial     = "dial"     // Port; then the bytes of a connection to that port
	OperationRedraw   = "redraw"   // Terminal; then what draws the command's screen
	OperationView     = "view"     // then a View whenever the screen has changed
	OperationType     = "type"     // Text, which is typed into the command's terminal and submitted
	OperationRound    = "round"    // Argv and the Text for its stdin, after an EventPaused; no Argv ends the run
	OperationSnapshot = "snapshot" // Quick, Force; then a Work and its packs
	OperationKept     = "kept"     // Force; then an archive that only a guest reads
	OperationCopyOut  = "copy-out" // Path; then a tar whose top entry is "."
	OperationCopyIn   = "copy-in"  // Path; the caller sends a tar of one entry before the Reply
	OperationSync     = "sync"     // Sync; the caller sends a tar of packs before the Reply
	OperationSetup    = "setup"    // Tree, Env; the caller sends a tar of packs before the Reply; then packets, and an archive after an Exit of 0
	OperationBuild    = "build"    // Tree, Recipe; the rest is as for a setup
	OperationLoad     = "load"     // Image, Force; unless the Reply is Unchanged, the caller sends the archive and gets a second Reply
)

// Reply answers an Operation. Nothing follows one that has Problem or Unchanged.
type Reply struct {
	Problem string `json:"problem,omitempty"`
	// Unchanged means that the last snapshot or kept state is still current.
	Unchanged bool `json:"unchanged,omitempty"`
	// Offset is how many bytes of the command's stdout a redraw stands for.
	Offset int64 `json:"offset,omitempty"`
	// Stale says what kept a sync from changing anything, because it is no longer as the caller saw it.
	Stale string `json:"stale,omitempty"`
}

// Sync brings the user's newer state into the workspace. The caller has merged it with the Work of sync After.
type Sync struct {
	Number int `json:"number"`
	After  int `json:"after"`
	// Users is the user's side. Later Work is measured against its Tree and its shared refs.
	Users   Manifest     `json:"users"`
	Changes []FileChange `json:"changes"`
	// If the user's branch has moved, HEAD must still be OldHead, and becomes Head. The index then gets
	// the entries in Index, or those of a merge that has stopped.
	OldHead string     `json:"old_head,omitempty"`
	Head    string     `json:"head,omitempty"`
	Index   exact.List `json:"index,omitempty"`
	Stopped *Stopped   `json:"stopped,omitempty"`
}

// FileChange replaces one file. The modes are git's, and "000000" stands for no file.
type FileChange struct {
	Path    exact.String `json:"path"`
	OldMode string       `json:"old_mode"`
	OldID   string       `json:"old_id"`
	NewMode string       `json:"new_mode"`
	NewID   string       `json:"new_id"`
}

// MaxKept bounds the archive of kept state, and what it unpacks to.
const MaxKept = 256 << 20

// Shell is the command that an empty Argv stands for.
var Shell = []string{"/bin/sh", "-c", `exec "$(command -v "$SHELL" || command -v bash || echo sh)"`}
