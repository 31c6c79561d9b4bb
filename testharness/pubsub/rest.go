package main

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"cloud.google.com/go/pubsub/v2/pstest"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A call answers one REST request about a resource, such as projects/p/topics/t.
type call func(ctx context.Context, resource string, body []byte) ([]byte, error)

var httpStatuses = map[codes.Code]int{
	codes.AlreadyExists:   http.StatusConflict,
	codes.InvalidArgument: http.StatusBadRequest,
	codes.NotFound:        http.StatusNotFound,
}

// restAPI serves the paths of Pub/Sub's REST API, and `:failPublish`, which is ours.
func restAPI(fake *pstest.GServer, faults *faults) http.Handler {
	calls := map[string]call{
		"PUT topics":                           rpc(fake.CreateTopic, "name"),
		"GET topics":                           rpc(fake.GetTopic, "topic"),
		"DELETE topics":                        rpc(fake.DeleteTopic, "topic"),
		"POST topics:publish":                  rpc(fake.Publish, "topic"),
		"POST topics:failPublish":              failPublish(faults),
		"PUT subscriptions":                    rpc(fake.CreateSubscription, "name"),
		"GET subscriptions":                    rpc(fake.GetSubscription, "subscription"),
		"DELETE subscriptions":                 rpc(fake.DeleteSubscription, "subscription"),
		"POST subscriptions:pull":              rpc(fake.Pull, "subscription"),
		"POST subscriptions:acknowledge":       rpc(fake.Acknowledge, "subscription"),
		"POST subscriptions:modifyAckDeadline": rpc(fake.ModifyAckDeadline, "subscription"),
	}
	routes := http.NewServeMux()
	routes.HandleFunc("/v1/projects/{project}/{kind}/{name}", func(w http.ResponseWriter, r *http.Request) {
		resource, verb, hasVerb := strings.Cut(strings.TrimPrefix(r.URL.Path, "/v1/"), ":")
		route := r.Method + " " + r.PathValue("kind")
		if hasVerb {
			route += ":" + verb
		}
		if handle, known := calls[route]; known {
			answer(w, r, handle, resource)
		} else {
			http.NotFound(w, r)
		}
	})
	return routes
}

func answer(w http.ResponseWriter, r *http.Request, handle call, resource string) {
	body, err := io.ReadAll(r.Body)
	if err == nil {
		body, err = handle(r.Context(), resource, body)
	}
	if err != nil {
		code, known := httpStatuses[status.Code(err)]
		if !known {
			code = http.StatusInternalServerError
		}
		http.Error(w, err.Error(), code)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(body)
}

// rpc adapts a gRPC method: the body is its request, with the resource's name put in field.
func rpc[Request, Reply proto.Message](method func(context.Context, Request) (Reply, error), field protoreflect.Name) call {
	return func(ctx context.Context, resource string, body []byte) ([]byte, error) {
		var none Request
		request := none.ProtoReflect().New()
		if len(body) > 0 {
			if err := protojson.Unmarshal(body, request.Interface()); err != nil {
				return nil, status.Error(codes.InvalidArgument, err.Error())
			}
		}
		request.Set(request.Descriptor().Fields().ByName(field), protoreflect.ValueOfString(resource))
		reply, err := method(ctx, request.Interface().(Request))
		if err != nil {
			return nil, err
		}
		return protojson.Marshal(reply)
	}
}

func failPublish(faults *faults) call {
	return func(_ context.Context, topic string, body []byte) ([]byte, error) {
		planned := fault{Code: codes.Unavailable, Count: 1}
		if err := json.Unmarshal(body, &planned); err != nil {
			return nil, status.Error(codes.InvalidArgument, err.Error())
		}
		faults.set(topic, planned)
		return []byte("{}"), nil
	}
}
