// Package acp stands between an editor and a hostile agent that speak the Agent Client Protocol. That protocol
// lets an agent act on the editor's machine, so each message is made anew from the parts that are known to be harmless.
package acp

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"

	"qubicle/internal/config"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
)

const (
	maxMessage = 32 << 20
	// maxPending bounds the agent's questions that wait for an answer.
	maxPending = 64
	// The codes of JSON-RPC.
	noSuchMethod, badParameters = -32601, -32602
)

// Relay passes messages both ways.
type Relay struct {
	// Project is the real path of the project. Hint ends the agent's first turn.
	Project, Hint string
	Say           func(format string, args ...any)

	editor, agent side

	mu sync.Mutex // guards the fields below, and the pending requests
	// streams has the state of each kind of chunk, for each session that the editor has opened.
	streams map[string]map[string]*markdown
	// refused has the methods that the user has been told of.
	refused map[string]bool
}

// side is the editor or the agent.
type side struct {
	methods map[string]method
	writing sync.Mutex
	to      io.Writer
	// pending has its requests that wait for an answer, by their IDs.
	pending map[any]request
}

type request struct{ method, session string }

func (s *side) send(message object) {
	message["jsonrpc"] = "2.0"
	s.writing.Lock()
	defer s.writing.Unlock()
	encoder := json.NewEncoder(s.to)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(message) // the end of either side shows in what is read from it
}

// Run returns when the agent's output has ended. It closes toAgent when the editor's has.
func (r *Relay) Run(fromEditor io.Reader, toEditor io.Writer, untrustedFromAgent io.Reader, toAgent io.WriteCloser) error {
	r.editor.methods, r.editor.to, r.editor.pending = editorsMethods, toEditor, map[any]request{}
	r.agent.methods, r.agent.to, r.agent.pending = agentsMethods, toAgent, map[any]request{}
	r.streams, r.refused = map[string]map[string]*markdown{}, map[string]bool{}
	go func() {
		defer toAgent.Close()
		if err := r.pass(fromEditor, &r.editor, &r.agent); err != nil {
			r.Say("the editor: %v", err)
		}
	}()
	return r.pass(untrustedFromAgent, &r.agent, &r.editor)
}

func (r *Relay) pass(untrustedInput io.Reader, from, to *side) error {
	lines := bufio.NewScanner(untrustedInput)
	lines.Buffer(nil, maxMessage)
	for lines.Scan() {
		var untrustedMessage object
		decoder := json.NewDecoder(bytes.NewReader(lines.Bytes()))
		decoder.UseNumber()
		if decoder.Decode(&untrustedMessage) != nil { // some agents print a banner
			continue
		}
		forward, reply := r.handle(untrustedMessage, from, to)
		for _, message := range forward {
			to.send(message)
		}
		if reply != nil {
			from.send(reply)
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("a message is larger than %s", config.Size(maxMessage))
	}
	return lines.Err()
}

func (r *Relay) handle(untrustedMessage object, from, to *side) (forward []object, reply object) {
	r.mu.Lock()
	defer r.mu.Unlock()
	id := untrustedMessage["id"]
	switch id.(type) {
	case nil, string, json.Number:
	default:
		return nil, nil
	}
	untrustedName, isCall := untrustedMessage["method"].(string)
	if !isCall {
		return r.answer(id, untrustedMessage, to), nil
	}
	refusal := func(code int, text string) object {
		if id == nil {
			return nil
		}
		return object{"id": id, "error": object{"code": code, "message": "Qubicle: " + text}}
	}
	m, isKnown := from.methods[untrustedName]
	if !isKnown || (id == nil) != (m.result == "") || from == &r.agent && id != nil && len(from.pending) >= maxPending {
		if name := untrusted.Line(untrusted.Clip(untrustedName, 60)); !r.refused[name] && len(r.refused) < maxPending {
			r.refused[name] = true
			r.Say("refused the method %s", name)
		}
		return nil, refusal(noSuchMethod, "this method does not pass")
	}
	params, err := r.parameters(untrustedName, m, untrustedMessage["params"])
	if err != nil {
		return nil, refusal(badParameters, err.Error())
	}
	message := object{"method": untrustedName, "params": params}
	if id != nil {
		session, _ := params["sessionId"].(string)
		message["id"], from.pending[id] = id, request{untrustedName, session}
	}
	return []object{message}, nil
}

func (r *Relay) parameters(name string, m method, untrustedParams any) (object, error) {
	given, _ := untrustedParams.(object)
	update, _ := given["update"].(object)
	kind, _ := update["sessionUpdate"].(string)
	b := builder{project: r.Project}
	if name == "session/update" && shapes["update "+kind]["content"] == block {
		session, _ := given["sessionId"].(string)
		b.stream = r.streams[session][kind]
		if b.stream == nil {
			return nil, errors.New("there is no such session")
		}
	}
	params, isValid := b.value(m.params, given).(object)
	switch dir, _ := params["cwd"].(string); {
	case !isValid:
		return nil, errors.New("these parameters do not pass")
	case name == "initialize":
		params["protocolVersion"], params["clientCapabilities"] = 1, object{"fs": object{"readTextFile": false, "writeTextFile": false}, "terminal": false}
	case m.params == "open" && !fsutil.Within(fsutil.Real(dir), r.Project):
		return nil, fmt.Errorf("the agent has only the project %s; have the editor start qubicle acp in %s", r.Project, dir)
	case m.params == "open":
		params["cwd"], params["mcpServers"] = fsutil.Real(dir), []any{}
		r.open(params["sessionId"])
	}
	return params, nil
}

func (r *Relay) open(session any) {
	if id, isID := session.(string); isID && r.streams[id] == nil {
		r.streams[id] = map[string]*markdown{"user_message_chunk": {}, "agent_message_chunk": {}, "agent_thought_chunk": {}}
	}
}

// answer returns what the side that has asked gets for an answer.
func (r *Relay) answer(id any, untrustedMessage object, asker *side) (forward []object) {
	asked, isPending := asker.pending[id]
	if !isPending {
		return nil
	}
	delete(asker.pending, id)
	b, m := builder{project: r.Project}, asker.methods[asked.method]
	if problem, failed := b.value("error", untrustedMessage["error"]).(object); failed {
		return []object{{"id": id, "error": problem}}
	}
	untrustedResult, _ := untrustedMessage["result"].(object)
	result := b.value(m.result, untrustedResult).(object)
	switch asked.method {
	case "initialize":
		result["authMethods"], result["protocolVersion"] = []any{}, 1
	case "session/new":
		r.open(result["sessionId"])
	case "session/prompt":
		if stream := r.streams[asked.session]["agent_message_chunk"]; r.Hint != "" && stream != nil {
			update := object{"sessionUpdate": "agent_message_chunk", "content": object{"type": "text", "text": stream.defuse("\n\n" + r.Hint)}}
			forward, r.Hint = []object{{"method": "session/update", "params": object{"sessionId": asked.session, "update": update}}}, ""
		}
	}
	return append(forward, object{"id": id, "result": result})
}
