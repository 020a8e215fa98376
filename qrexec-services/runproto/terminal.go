package runproto

// TerminalSize is a terminal's size in characters.
type TerminalSize struct {
	Rows uint16 `json:"rows"`
	Cols uint16 `json:"cols"`
}

// Terminal describes the private terminal that a command is to get. Its stdout is
// always on it.
type Terminal struct {
	Size   TerminalSize `json:"size"`
	Stdin  bool         `json:"stdin"`
	Stderr bool         `json:"stderr"`
}
