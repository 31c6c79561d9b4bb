package main

import (
	"bytes"
	"context"
	"slices"
	"sync"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// The real service's limit, which pstest does not apply.
const maxPublishBytes = 10_000_000

// A fault fails the next Count gRPC publish calls to a topic with Code. With Containing it fails
// only calls that hold a message with that text, as a topic's schema would.
type fault struct {
	Code       codes.Code `json:"code"`
	Count      int        `json:"count"`
	Containing string     `json:"containing"`
}

func (f fault) matches(message *pb.PubsubMessage) bool {
	return bytes.Contains(message.Data, []byte(f.Containing))
}

type faults struct {
	lock    sync.Mutex
	byTopic map[string]fault
}

func newFaults() *faults {
	return &faults{byTopic: map[string]fault{}}
}

func (f *faults) set(topic string, planned fault) {
	f.lock.Lock()
	defer f.lock.Unlock()
	f.byTopic[topic] = planned
}

func (f *faults) refusal(request *pb.PublishRequest) error {
	if proto.Size(request) > maxPublishBytes {
		return status.Errorf(codes.InvalidArgument, "the request is over the limit of %d bytes", maxPublishBytes)
	}
	f.lock.Lock()
	defer f.lock.Unlock()
	planned := f.byTopic[request.Topic]
	if planned.Count <= 0 || !slices.ContainsFunc(request.Messages, planned.matches) {
		return nil
	}
	planned.Count--
	f.byTopic[request.Topic] = planned
	return status.Error(planned.Code, "injected failure")
}

func (f *faults) intercept(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	if publish, ok := request.(*pb.PublishRequest); ok {
		if err := f.refusal(publish); err != nil {
			return nil, err
		}
	}
	return next(ctx, request)
}
