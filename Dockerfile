FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml requirements.txt README.md LICENSE ./
COPY proxy proxy
COPY policies policies
RUN python -m venv /opt/pratique \
    && /opt/pratique/bin/pip install --no-cache-dir --constraint requirements.txt . \
    && /opt/pratique/bin/python -c "import asyncio, shutil; from pratique.policy.binary import find_opa; \
shutil.copy(asyncio.run(find_opa()), '/opt/pratique/bin/opa')"

FROM python:3.13-slim
RUN useradd --uid 10001 --create-home pratique \
    && install --directory --owner 10001 --mode 0700 /workspace /workspace/.pratique
COPY --from=build /opt/pratique /opt/pratique
ENV PATH=/opt/pratique/bin:$PATH PRATIQUE_OPA=/opt/pratique/bin/opa PRATIQUE_WORKSPACE=/workspace
USER 10001
WORKDIR /workspace
EXPOSE 8750 8751
HEALTHCHECK --interval=10s --timeout=3s --start-period=20s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8750/readyz')"]
ENTRYPOINT ["pratique"]
CMD ["serve", "--bind", "0.0.0.0", "--json-logs"]
