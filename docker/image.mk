# The images, and manifests that name them. See docs/cluster.md.
IMAGE ?= trainer
TAG ?= $(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' trainer/__init__.py)
DEVICES ?= cpu gpu
ENGINE ?= docker
PLATFORM ?= linux/amd64
MANIFESTS ?= k8s

.PHONY: images push-images manifests

images: ## Build IMAGE:TAG-cpu and IMAGE:TAG-gpu
	for device in $(DEVICES); do \
	  $(ENGINE) build --platform $(PLATFORM) --target $$device --tag $(IMAGE):$(TAG)-$$device . || exit; \
	done

push-images: images ## Build the images and push them, as in IMAGE=registry.example.com/trainer
	for device in $(DEVICES); do $(ENGINE) push $(IMAGE):$(TAG)-$$device || exit; done

manifests: install ## Write k8s/ for IMAGE and TAG
	$(PYTHON) k8s/render.py --image $(IMAGE) --tag $(TAG) --output $(MANIFESTS)
