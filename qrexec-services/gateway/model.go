package gateway

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/qrexec-services/approve"
	"qubicle/qrexec-services/gateway/budget"
	"qubicle/qrexec-services/gateway/modelcall"
	"qubicle/qrexec-services/usage"
)

// unlimitedOutput is reserved for a request that sets no limit. No current model writes more.
const unlimitedOutput = 128 << 10

// isStrict reports whether a request that cannot be inspected must be refused.
func (a *api) isStrict() bool {
	return a.tools != config.AllTools || a.limitsTokens()
}

func (a *api) limitsTokens() bool {
	return a.budget != nil && max(a.budget.Tokens, a.budget.TokensPerDay) > 0
}

// checkModelCall applies provider_tools and the budget.
func (x *exchange) checkModelCall() error {
	var cost budget.Cost
	if x.api.format != "" && x.request.ContentLength != 0 {
		call, err := x.inspect()
		switch {
		case err != nil && x.api.isStrict():
			return failure.Hint(fmt.Errorf("the request cannot be checked: %w", err),
				"send JSON of up to %s, or set provider_tools = %q and no limit on tokens in %s", config.Size(maxBody), config.AllTools, x.api.table())
		case err != nil:
			call.Tools = append(call.Tools, modelcall.Tool{UntrustedName: "a request that could not be checked"})
		}
		if err := x.checkTools(call); err != nil {
			return err
		}
		if call.Uncounted && x.api.limitsTokens() {
			return x.finalError(fmt.Errorf("a request with background or multi_agent can go on spending after its reply; "+
				"send it without them, or take the limits on tokens out of %s", x.api.table()))
		}
		cost = x.describeCall(call)
	}
	if x.api.budget == nil {
		return nil
	}
	var err error
	x.reservation, err = x.api.budget.Reserve(x.request.Context(), x.gateway.Run, cost)
	if err != nil {
		return x.finalError(err)
	}
	return nil
}

// finalError has a status after which no known agent tries again. Claude Code does so after
// 400, with fewer features, and Codex after every other.
func (x *exchange) finalError(err error) error {
	if x.api.format == modelcall.Anthropic {
		return x.modelError(http.StatusPaymentRequired, err)
	}
	return x.modelError(http.StatusBadRequest, err)
}

func (x *exchange) inspect() (call modelcall.Request, err error) {
	if x.request.Header.Get("Content-Encoding") != "" && !x.api.isStrict() { // it is forwarded as it came
		return call, errors.New("it is compressed")
	}
	if err := x.readBody(maxBody); err != nil || len(x.body) == 0 {
		return call, err
	}
	call, err = modelcall.Inspect(x.api.format, x.body)
	if err != nil {
		return call, errors.New(approve.Claim(err.Error()))
	}
	if x.api.isStrict() { // so that the provider reads it as JSON too
		x.request.Header.Set("Content-Type", "application/json")
	}
	return call, nil
}

func (x *exchange) checkTools(call modelcall.Request) error {
	var names []string
	var refusal error
	for _, tool := range call.Tools {
		name, needed := approve.Claim(tool.UntrustedName), config.AllTools
		if tool.Search {
			needed = config.SearchTools
		}
		if x.api.tools != config.AllTools && x.api.tools != needed && (refusal == nil || !tool.Search) {
			refusal = fmt.Errorf("the request asks the provider for %s; to allow that, set provider_tools = %q in %s", name, needed, x.api.table())
		}
		names, x.used.Tools = append(names, name), append(x.used.Tools, x.api.Name+": "+name)
	}
	if names != nil {
		x.fields = append(x.fields, "provider_tools", names)
	}
	if refusal != nil {
		return x.modelError(http.StatusForbidden, refusal)
	}
	return nil
}

// describeCall starts to meter a call, and returns the most that it can cost. A token takes at least a byte.
func (x *exchange) describeCall(call modelcall.Request) budget.Cost {
	last := x.path.segments[max(0, len(x.path.segments)-1):]
	model, verb, _ := strings.Cut(strings.Join(last, ""), ":")
	switch {
	case strings.HasSuffix(strings.ToLower(verb), "rawpredict"): // Vertex
		verb = model
	case strings.HasPrefix(model, "invoke") && len(x.path.segments) == 3: // Bedrock
		model = x.path.segments[1]
	case x.api.format != modelcall.Gemini:
		model, verb = call.UntrustedModel, model
	}
	x.fields = append(x.fields, "model", approve.Claim(model))
	if slices.Contains([]string{"count_tokens", "countTokens", "count-tokens"}, verb) { // which is free
		return budget.Cost{}
	}
	x.used.Models, x.meter = []usage.Model{{API: x.api.Name, Model: model, Requests: 1}}, &modelcall.Meter{Format: x.api.format}
	attempts := 1 + call.Fallbacks
	input := int64(len(x.body)) * attempts
	if call.MaxOutput == 0 {
		return budget.Cost{Tokens: input, Guess: unlimitedOutput * call.Choices * attempts}
	}
	return budget.Cost{Tokens: input + call.MaxOutput*call.Choices*attempts}
}

// modelError is a refusal in the form from which every known agent shows the message.
func (x *exchange) modelError(status int, err error) error {
	x.writer.Header().Set("X-Should-Retry", "false")
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(map[string]any{"type": "error", "error": map[string]any{"type": "invalid_request_error", "code": status, "message": "qubicle: " + err.Error()}})
	return response{err, status, "application/json", body.Bytes()}
}

// settle counts what the request has used, and returns that for the log. A reply that
// does not say keeps its reservation, unless the provider has done no work.
func (x *exchange) settle() (fields []any) {
	var tokens int64
	complete := true
	if x.meter != nil {
		m := &x.used.Models[0]
		m.Input, m.Output, complete = x.meter.Usage()
		tokens, fields = m.Input+m.Output, []any{"input_tokens", m.Input, "output_tokens", m.Output}
		const overloaded = 529
		rejected := x.status/100 == 4 && x.status != http.StatusRequestTimeout || x.status == http.StatusServiceUnavailable || x.status == overloaded
		complete = complete || rejected || !x.connected.Load()
		if !complete {
			m.Unreported = 1
		}
	}
	if x.reservation == nil {
		return fields
	}
	if !complete {
		tokens = max(tokens, x.reservation.Tokens)
	}
	if err := x.reservation.Settle(tokens); err != nil { // the reservation stays
		fields = append(fields, "budget_error", err.Error())
	}
	return append(fields, "budget_tokens", tokens)
}
