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
	// Foreground and Background are the colours of the user's terminal, as it reports
	// them, such as "rgb:ffff/ffff/ffff". They are empty if it does not.
	Foreground string `json:"foreground,omitempty"`
	Background string `json:"background,omitempty"`
	// Row is the line that the cursor is on, counted from 1. Zero means unknown.
	Row uint16 `json:"row,omitempty"`
	// KittyKeyboard is set if the user's terminal has the kitty keyboard protocol.
	KittyKeyboard bool `json:"kitty_keyboard,omitempty"`
}
